"""Saving and loading models. A write that fails leaves an existing file whole."""

import zipfile
from typing import Any

import numpy as np

from jaxsmo.formats import libsvm_model, npz_model
from jaxsmo.formats.parts import Parts
from jaxsmo.formats.streams import FileName, naming, read_arrays, read_text, suffix_of, writing
from jaxsmo.model import Model


def save(model: Any, path: FileName) -> None:
    """Write a fitted model: in the project's own format if the name ends in .npz, and else as `save_libsvm` does.

    Args:
        model: An estimator, a pipeline of a `StandardScaler` and one, a refitted search, or a `Model`.
    """
    if suffix_of(path) != ".npz":
        return save_libsvm(model, path)
    arrays = npz_model.arrays_of(model)
    with writing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def load(path: FileName) -> Any:
    """Read a model of either format. No code in the file is run."""
    if suffix_of(path) != ".npz" and not zipfile.is_zipfile(path):
        return load_libsvm(path)
    with naming(path):
        return npz_model.model_of(read_arrays(path, limited=False))


def save_libsvm(model: Any, path: FileName) -> None:
    """Write a fitted estimator as LIBSVM's text, with column j as index j + 1. Labels must be whole numbers."""
    if isinstance(model, Model):
        raise ValueError("LIBSVM's format is for estimators; save a function's model to a name that ends in .npz")
    if suffix_of(path) == ".npz":
        raise ValueError(f"{path}: a name that ends in .npz is for the project's own format, which `save` writes")
    text = libsvm_model.text_of(Parts.of(model))
    with writing(path) as file:
        file.write(text.encode())


def load_libsvm(path: FileName) -> Any:
    """Read LIBSVM's text as an estimator that predicts as LIBSVM does, from rows of any width."""
    with naming(path):
        try:
            text = read_text(path)
        except UnicodeError:
            raise ValueError("this is not a model file, or it is damaged: it is not text") from None
        return libsvm_model.estimator_of(text)
