_base_ = '../lga/lga_sam-vit-b_1xb2-50e_mosmed-1024x1024.py'

# Three FFMs: before the 1st block, after the 6th, and after the last.
model = dict(backbone=dict(ffm_indices=(0, 6)))
