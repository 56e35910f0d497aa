"""What keeps a task to its declaration: copies of its values, and checks of its inputs."""
