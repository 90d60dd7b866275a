doc: Adds a caption to any family. The mean of its features joins the time's embedding.
imports: [conditions]

params:
  text_encoder: {default: google/flan-t5-small, doc: On the Hugging Face Hub or in a folder}
  text_width:   {default: 512, min: 1, doc: Of the encoder's features}
  text_tokens:  {default: 64, min: 1, doc: Longer texts are cut}
  text_column:  {default: text, doc: Of the data}

inputs:
  text: {type: text, encoder: $text_encoder, width: $text_width, tokens: $text_tokens, column: $text_column}

edit:
  time: {after: {op: add_text, in: [_, text]}, as: text}
