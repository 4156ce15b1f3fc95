"""The counting and the text layout of `opctl stat`."""
