# Teaches distilgpt2 to continue texts happily. Needs the llm extra.
max_train_iter: 20
env:
  prompts: "dizoo.sentiment:prompts.txt"
  n_evaluator_episode: 32
  scorer: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  # The continuation alone is scored, so no reply is needed.
  reply_tokens: 0
  ppl_weight: 0.0
  combined_weight: 1.0
  response_weight: 0.0
  tree_width: 4
  tree_depth: 1
policy:
  type: dpo
  model:
    name: distilbert/distilgpt2
  collect: {n_episode: 16, max_new_tokens: 20}
  learn: {batch_size: 8, learning_rate: {start: 7e-4, end: 0}, beta: 0.2}
  eval:
    evaluator: {eval_freq: 100}
