"""What YARN's applications expect of a node. But for `log_directory`, it is loaded only when a manager offers YARN."""
