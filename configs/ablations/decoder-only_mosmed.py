_base_ = '../lga/lga_sam-vit-b_1xb2-50e_mosmed-1024x1024.py'

# The baseline: no adapter and no text.
model = dict(text_encoder=None, backbone=dict(ffm_indices=()), neck=dict(with_ffm=False))
