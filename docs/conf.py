"""Sphinx's settings. ``scripts/build_docs`` builds the site."""

from pygments.lexers import TextLexer

project = "simstudy"
html_title = "simstudy"
html_theme = "furo"
# The site is built from the repository's root, so that the pages' links work in both.
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "results/stuart_jo.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"


def setup(app):
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", add_title)


def add_title(app, page, source):
    """The reproduced tables are a command's output, which has no heading."""
    if page == "results/stuart_jo":
        source[0] = "# Stuart & Jo's tables, reproduced\n\n" + source[0]
