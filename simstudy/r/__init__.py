"""R sessions, and values on their way to and from them. It knows nothing of studies."""
