"""What can be asked of a run: to create, steer, rewind or report on it, and the answers."""
