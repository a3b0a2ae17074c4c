_base_ = '../lga-plus_sam-vit-b_1xb8-30e_qata-224x224.py'

optim_wrapper = dict(optimizer=dict(type='AdamW', lr=1e-3))
