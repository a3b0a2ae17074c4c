_base_ = '../lga-plus_sam-vit-b_1xb8-30e_qata-224x224.py'

# The report is one mean token, as in the paper.
model = dict(text_encoder=dict(word_tokens=False))
