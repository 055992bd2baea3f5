"""What the commands that set up, inspect and prove a job do. Nothing here prints."""
