"""Images: fetching them, keeping them, and entering a container that Apptainer or Podman has made of one."""
