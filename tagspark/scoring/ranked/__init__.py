"""`ranked`: kernels retrieve candidate tags and compute their features, and an MLP gives probabilities.

inputs -> user_photos, shared_evidence, phrases, own_evidence, similar_sets -> retrieval -> features -> mlp
"""
