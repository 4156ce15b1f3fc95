"""Packs opctl as a deb or an rpm. `make deb` and `make rpm` run it; docs/install.md has more."""
