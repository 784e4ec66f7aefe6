"""Faster equals of four parts of ``nn``. ``KernelChoice`` in ``nn/model.py`` decides on their use.

The LSTM is in ``native``, and the output loss in ``output_layer``. The decoder's loop and the
search step are in ``c_ops``, and for a GPU in ``triton_ops``. Shapes are those of ``nn``.
"""
