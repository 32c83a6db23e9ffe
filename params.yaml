# One entry for each dataset. `batchwright add` writes them, and only `kind` and `source` are
# required. Paths are relative to this file.
datasets:
  midi:
    kind: midi
    source: data/demo/midi
    max_length: 256
    bpe:
      n_merges: 200
  change:
    kind: change
    source: data/demo/change
    layout: levir_cd
    mask:
      unchanged: [0]
      changed: [255]
    video_slice:
      height: 32
      stride: 16
    normalize_mode: global
    split:
      valid: 0.2
  conversations:
    kind: conversations
    source: data/demo/conversations/conversations.jsonl
    tokenizer: data/demo/conversations/tokenizer.json
    profile:
      single_image_min_pixels: 1024
      single_image_max_pixels: 16384
      multiple_image_min_pixels: 1024
      multiple_image_max_pixels: 9216
      video_min_pixels: 1024
      video_max_pixels: 9216
      min_frames: 4
      max_frames: 4
