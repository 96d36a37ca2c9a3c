"""A logistic regression with one logit, which tells malignant tumours from benign ones."""
