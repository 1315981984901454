"""The parts of a model request that sayso knows. `hosted` treats every other part as unsafe.

A name belongs here only if it cannot bring in stored history or a tool that the provider runs, or if `hosted`
reads it to find out. A test compares these lists with the installed SDKs, and fails when they add a name.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The fields that hold a list of messages, input items or content blocks.
CONVERSATION_FIELDS = ("messages", "input", "system", "instructions")

_OPENAI_FIELDS = _names("""
    access_programs audio background background_options best_of dimensions echo encoding_format
    frequency_penalty function_call functions image include logit_bias logprobs max_completion_tokens
    max_output_tokens max_tokens max_tool_calls metadata modalities model moderation n parallel_tool_calls
    prediction presence_penalty prompt_cache_key prompt_cache_options prompt_cache_retention reasoning
    reasoning_effort response_format safety_identifier seed service_tier stop storage_routing store stream
    stream_options suffix temperature text tool_choice top_logprobs top_p truncation user verbosity
""")
_ANTHROPIC_FIELDS = _names("""
    anthropic_beta anthropic_version betas billing_policy cache_control compaction diagnostics
    fallback_credit_token fallbacks inference_geo output_config output_format server_timeout_minutes speed
    stop_sequences thinking top_k user_profile_id workspace_id
""")
# Codex, OpenRouter, Gemini, Mistral, Groq, Perplexity, Qwen, Z.ai, LiteLLM, vLLM, llama.cpp and Ollama.
# Their numeric settings, such as `min_p`, need no entry.
_OTHER_FIELDS = _names("""
    client_metadata
    include_reasoning models provider route session_id trace transforms usage
    safety_settings thinking_config thought_tag_marker
    prompt_mode safe_prompt reasoning_format disable_search enable_thinking do_sample request_id tool_stream
    user_id allowed_openai_params drop_params litellm_session_id tags
    add_generation_prompt add_special_tokens bad_words cache_salt chat_template_kwargs continue_final_message
    guided_choice guided_decoding_backend guided_grammar guided_json guided_regex ignore_eos
    include_stop_str_in_output return_token_ids skip_special_tokens spaces_between_special_tokens
    stop_token_ids structured_outputs use_beam_search
    cache_prompt grammar json_schema samplers timings_per_token format keep_alive options think
""")
HARMLESS_FIELDS = _OPENAI_FIELDS | _ANTHROPIC_FIELDS | _OTHER_FIELDS

# Input items and content blocks that only set the model up. They hold no text from outside.
SETUP_TYPES = _names("""
    additional_tools compaction_trigger configuration_update current_time_reminder fallback reasoning_deadline
    tool_addition tool_removal
""")
_OPENAI_ITEM_TYPES = _names("""
    agent_message apply_patch_call apply_patch_call_output clock_call clock_call_output code_interpreter_call
    compaction computer_call computer_call_output custom_tool_call custom_tool_call_output file_search_call
    function_call function_call_output image_generation_call item_reference local_shell_call
    local_shell_call_output mcp_approval_request mcp_approval_response mcp_call mcp_list_tools message
    multi_agent_call multi_agent_call_output program program_output reasoning shell_call shell_call_output
    tool_search_call tool_search_output video_metadata_call video_metadata_call_output video_read_call
    video_read_call_output web_search_call
""")
_OPENAI_BLOCK_TYPES = _names("""
    audio_url computer_screenshot encrypted_content file image_url input_audio input_file input_image
    input_text input_video_reference output_text reasoning_text refusal summary_text text video_url
""")
_ANTHROPIC_BLOCK_TYPES = _names("""
    advisor_tool_result bash_code_execution_tool_result code_execution_tool_result container_upload document
    image mcp_tool_listing mcp_tool_result mcp_tool_use redacted_thinking search_result server_tool_use
    text_editor_code_execution_tool_result thinking tool_result tool_search_tool_result tool_use
    web_fetch_tool_result web_search_tool_result
""")
KNOWN_TYPES = SETUP_TYPES | _OPENAI_ITEM_TYPES | _OPENAI_BLOCK_TYPES | _ANTHROPIC_BLOCK_TYPES
