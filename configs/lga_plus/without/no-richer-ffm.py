_base_ = '../lga-plus_sam-vit-b_1xb8-30e_qata-224x224.py'

# The paper's FFM: one head, no position encodings, and a gate that starts at zero.
model = dict(backbone=dict(ffm_cfg=dict(_delete_=True)))
