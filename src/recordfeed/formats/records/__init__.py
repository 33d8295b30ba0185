"""What all containers of opaque records share."""
