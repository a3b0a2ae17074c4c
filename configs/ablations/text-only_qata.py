_base_ = '../lga/lga_sam-vit-b_1xb2-50e_qata-1024x1024.py'

# No adapter; the report is a prompt token of the decoder.
model = dict(
    backbone=dict(ffm_indices=()), neck=dict(with_ffm=False), decode_head=dict(text_prompt=True)
)
