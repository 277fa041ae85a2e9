"""What the containers' labels and states come to, with no I/O."""
