"""What `opctl top` is made of: a feed of counts, a view of them, and a screen."""
