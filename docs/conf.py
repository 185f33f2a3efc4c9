"""Sphinx configuration. The build needs no network."""

from importlib.metadata import version as installed_version

project = "pymc_asymptotics"
release = installed_version("pymc-asymptotics")

extensions = ["sphinx.ext.autodoc", "numpydoc", "myst_nb", "sphinxcontrib.bibtex"]
html_theme = "furo"
html_show_copyright = False

default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
numpydoc_show_class_members = False

bibtex_bibfiles = ["references.bib"]
bibtex_default_style = "plain"
bibtex_reference_style = "author_year"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

nb_execution_mode = "auto"
nb_execution_timeout = 120
nb_execution_raise_on_error = True
nb_execution_show_tb = True
nb_merge_streams = True
