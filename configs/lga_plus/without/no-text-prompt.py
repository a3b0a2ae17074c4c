_base_ = '../lga-plus_sam-vit-b_1xb8-30e_qata-224x224.py'

# Only the FFMs read the report.
model = dict(decode_head=dict(text_prompt=False))
