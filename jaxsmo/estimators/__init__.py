"""The five SVMs of scikit-learn, with its parameters, attributes, signs and errors."""

from jaxsmo.estimators.classifiers import SVC, NuSVC
from jaxsmo.estimators.single import SVR, NuSVR, OneClassSVM

__all__ = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]
