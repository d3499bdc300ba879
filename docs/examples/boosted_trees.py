"""Export a LightGBM and an XGBoost classifier, and check them against their own predictions.

Needs `pip install lightgbm xgboost onnxmltools scikit-learn pandas`.
"""

import numpy as np
from lightgbm import LGBMClassifier
from onnxmltools import convert_lightgbm, convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.datasets import load_breast_cancer
from xgboost import XGBClassifier

from managed_ort import InferenceSession

frame, diagnosis = load_breast_cancer(return_X_y=True, as_frame=True)
frame.iloc[::7, 0] = np.nan  # both libraries handle gaps

features = frame.to_numpy("float32")
types = [("X", FloatTensorType([None, features.shape[1]]))]

lightgbm = LGBMClassifier(n_jobs=1, verbose=-1).fit(features, diagnosis)
with InferenceSession(convert_lightgbm(lightgbm, initial_types=types)) as session:
    label, probabilities = session.run({"X": features})
classes, scores = probabilities.as_table()
print("LightGBM agrees:", np.allclose(scores, lightgbm.predict_proba(features), atol=1e-5))

xgboost = XGBClassifier(n_jobs=1).fit(features, diagnosis)
with InferenceSession(convert_xgboost(xgboost, initial_types=types)) as session:
    label, probabilities = session.run({"X": features})
scores = probabilities.numpy()
print("XGBoost agrees:", np.allclose(scores, xgboost.predict_proba(features), atol=1e-5))
