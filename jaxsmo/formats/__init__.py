"""Data files and model files."""

from jaxsmo.formats.models import load, load_libsvm, save, save_libsvm

__all__ = ["load", "load_libsvm", "save", "save_libsvm"]
