from fairseq_cbsum.checkpoints.interface import Model as AnyModel
from fairseq_cbsum.checkpoints.interface import load


def load_model(path, device, user_dir) -> AnyModel:
    return load(path, device, user_dir=user_dir)
