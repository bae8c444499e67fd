#include "models/roles.h"

#include <stddef.h>

const TensorRole ROLE_EMBEDDING = {"embed_tokens", .gguf = "token_embd", .outside_layers = true,
                                   .is_table = true};
const TensorRole ROLE_FINAL_NORM = {"norm", .gguf = "output_norm", .outside_layers = true,
                                    .values = VALUES_CENTRED};
const TensorRole ROLE_HEAD = {"lm_head", .gguf = "output", .outside_layers = true};
const TensorRole ROLE_ROTARY_DIVISORS = {NULL, .gguf = "rope_freqs", .outside_layers = true};

const TensorRole ROLE_MIXER_NORM = {"input_layernorm", .gguf = "attn_norm", .values = VALUES_CENTRED};
const TensorRole ROLE_QUERY = {"self_attn.q_proj", .gguf = "attn_q"};
const TensorRole ROLE_KEY = {"self_attn.k_proj", .gguf = "attn_k"};
const TensorRole ROLE_VALUE = {"self_attn.v_proj", .gguf = "attn_v"};
const TensorRole ROLE_QUERY_NORM = {"self_attn.q_norm", .gguf = "attn_q_norm", .values = VALUES_CENTRED};
const TensorRole ROLE_KEY_NORM = {"self_attn.k_norm", .gguf = "attn_k_norm", .values = VALUES_CENTRED};
const TensorRole ROLE_ATTENTION_OUTPUT = {"self_attn.o_proj", .gguf = "attn_output"};

const TensorRole ROLE_DELTA_MIXED = {"linear_attn.in_proj_qkv", .gguf = "attn_qkv"};
const TensorRole ROLE_DELTA_GATE = {"linear_attn.in_proj_z", .gguf = "attn_gate"};
const TensorRole ROLE_DELTA_DECAY = {"linear_attn.in_proj_a", .gguf = "ssm_alpha"};
const TensorRole ROLE_DELTA_STRENGTH = {"linear_attn.in_proj_b", .gguf = "ssm_beta"};
const TensorRole ROLE_DELTA_TAPS = {"linear_attn.conv1d", .gguf = "ssm_conv1d"};
const TensorRole ROLE_DELTA_DECAY_RATE = {"linear_attn.A_log", .gguf = "ssm_a", .bare = true,
                                          .values = VALUES_LOG_RATE};
const TensorRole ROLE_DELTA_DECAY_BIAS = {"linear_attn.dt_bias", .gguf = "ssm_dt.bias", .bare = true};
const TensorRole ROLE_DELTA_NORM = {"linear_attn.norm", .gguf = "ssm_norm"};
const TensorRole ROLE_DELTA_OUTPUT = {"linear_attn.out_proj", .gguf = "ssm_out"};

const TensorRole ROLE_FEED_FORWARD_NORM = {"post_attention_layernorm", .gguf = "ffn_norm",
                                           .values = VALUES_CENTRED};
const TensorRole ROLE_ROUTER = {"mlp.gate", .gguf = "ffn_gate_inp"};
const TensorRole ROLE_SHARED_SCORE = {"mlp.shared_expert_gate", .gguf = "ffn_gate_inp_shexp"};

const GatedRoles ROLES_DENSE_UNIT = {
    .gate = {"mlp.gate_proj", .gguf = "ffn_gate"},
    .up = {"mlp.up_proj", .gguf = "ffn_up", .gate = &ROLES_DENSE_UNIT.gate},
    .down = {"mlp.down_proj", .gguf = "ffn_down"},
};

const GatedRoles ROLES_SHARED_UNIT = {
    .gate = {"mlp.shared_expert.gate_proj", .gguf = "ffn_gate_shexp"},
    .up = {"mlp.shared_expert.up_proj", .gguf = "ffn_up_shexp", .gate = &ROLES_SHARED_UNIT.gate},
    .down = {"mlp.shared_expert.down_proj", .gguf = "ffn_down_shexp"},
};
