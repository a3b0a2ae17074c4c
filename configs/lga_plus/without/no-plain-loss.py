_base_ = '../lga-plus_sam-vit-b_1xb8-30e_qata-224x224.py'

# The paper's loss, which weighs lesion and background alike.
model = dict(
    decode_head=dict(
        loss_decode=[dict(type='BinaryCELoss', balanced=True), dict(type='SoftDiceLoss')]
    )
)
