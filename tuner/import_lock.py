"""The lock under which threads import scikit-learn, which is slow to import and so loads lazily."""

from threading import Lock

# Its subpackages import each other, so two threads that enter through different ones can deadlock.
SKLEARN_IMPORT_LOCK = Lock()
