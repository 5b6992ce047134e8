"""Short studies that use only the public interface. Each file is meant to be copied."""
