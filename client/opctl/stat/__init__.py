"""What `opctl stat` is made of."""
