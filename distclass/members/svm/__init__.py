"""The support vector machine: soft margin, one against one."""

from distclass.members.svm.divided import SVM

__all__ = ["SVM"]
