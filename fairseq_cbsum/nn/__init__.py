"""The model, its losses and its search, in torch alone.

Shapes in docstrings: B articles, S source positions, T target positions, N real target words of
a batch, R rows being decoded (K for each article), V words in the model's vocabulary.
Words are dictionary ids everywhere. An id of V or more is a word outside the vocabulary.
"""
