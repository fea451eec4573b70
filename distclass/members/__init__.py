"""The classifiers that are fused."""

from distclass.members.bayes_net import BayesNet
from distclass.members.c45 import C45
from distclass.members.gbm import GBM
from distclass.members.knn import KNN
from distclass.members.logistic import Logistic
from distclass.members.naive_bayes import NaiveBayes
from distclass.members.ordinal import Ordinal
from distclass.members.protocol import Member
from distclass.members.svm import SVM

MEMBERS: dict[str, type[Member]] = {
    kind.name: kind for kind in (KNN, SVM, NaiveBayes, BayesNet, C45, Logistic, GBM, Ordinal)
}
