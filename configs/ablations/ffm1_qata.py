_base_ = '../lga/lga_sam-vit-b_1xb2-50e_qata-1024x1024.py'

# One FFM, after the last block.
model = dict(backbone=dict(ffm_indices=()))
