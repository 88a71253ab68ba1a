"""Components whose measurements pile up at a limit."""
