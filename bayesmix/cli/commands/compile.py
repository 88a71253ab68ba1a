"""``bayesmix compile``."""

import warnings


def compile() -> None:
    """Compile the kernels now, so that no later fit waits. Use it in an image's build or in CI."""
    from bayesmix import rehearsals
    from bayesmix.runtime.ahead import compiling_ahead
    from bayesmix.runtime.cache import writable_folder
    from bayesmix.runtime.progress import progress

    if (folder := writable_folder()) is None:
        raise ValueError("There is no folder for the compiled code. Set NUMBA_CACHE_DIR to a writable one.")
    jobs = rehearsals.everything()
    # The children work from the other end of the list.
    backwards = [(f"{job.__module__}:{job.__name__}", *arguments) for job, *arguments in reversed(jobs)]
    with (
        compiling_ahead(lambda: backwards),
        warnings.catch_warnings(action="ignore"),
        progress("Compiling", len(jobs), "jobs") as bar,
    ):
        for job, *arguments in jobs:
            job(*arguments)
            bar.update(1)
    print(f"The compiled code is in {folder}")
