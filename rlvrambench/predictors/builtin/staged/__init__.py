"""What `stage_model` and `stage_model_2` are built from. Both are frozen, so no change here may move an answer."""
