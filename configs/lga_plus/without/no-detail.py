_base_ = '../lga-plus_sam-vit-b_1xb8-30e_qata-224x224.py'

# No U-Net from the pixels.
model = dict(decode_head=dict(detail_dims=0))
