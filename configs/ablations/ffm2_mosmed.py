_base_ = '../lga/lga_sam-vit-b_1xb2-50e_mosmed-1024x1024.py'

# Two FFMs: after the 6th block, and after the last.
model = dict(backbone=dict(ffm_indices=(6,)))
