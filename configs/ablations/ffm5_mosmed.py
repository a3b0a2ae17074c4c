_base_ = '../lga/lga_sam-vit-b_1xb2-50e_mosmed-1024x1024.py'

# Five FFMs: before the 1st, 4th, 7th and 10th blocks, and after the last.
model = dict(backbone=dict(ffm_indices=(0, 3, 6, 9)))
