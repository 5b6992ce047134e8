"""The bundled Hydra configs, installed as ``simstudy.conf``."""
