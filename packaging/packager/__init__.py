"""Packs opctl as a deb or an rpm. `make deb` and `make rpm` run it, after prepare-packager.

It lays out one tree and packs it either way, with no list of files to keep up. Each entry of
[tool.opctl.programs] becomes a command, with a man page and completions from its argparse parser.
A value named FILE, PATH or DIR completes as one. Files under etc/ become config files, and those in
packaging/systemd/ go where systemd looks for them. service.sh runs at installation and removal.
"""
