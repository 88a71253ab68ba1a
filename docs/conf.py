"""Settings for Sphinx, which builds these pages as a site."""

project = "bayesmix"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
default_role = "literal"
myst_heading_anchors = 3
napoleon_use_ivar = True
autodoc_typehints = "none"


def setup(app):
    # scikit-learn adds these to every estimator, for a feature that is off by default.
    app.connect("autodoc-skip-member", lambda app, what, name, *_: name.endswith("_request") or None)
