"""Times jaxnn beside scikit-learn, R, boosted trees and an earlier release, on all cores and in one run."""
