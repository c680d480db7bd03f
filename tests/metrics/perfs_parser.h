/* What perf's expr.y and expr.l need from the rest of perf. Every name and question goes to one callback. */
#define _GNU_SOURCE
#define NDEBUG
#include <stdbool.h>
#include <stdio.h>

__attribute__((weak)) double (*value_of)(const char *name);

struct expr_scanner_ctx { int runtime; bool is_test; };
struct expr_parse_ctx { struct hashmap *ids; };
struct expr_id_data { double value; };

static struct expr_id_data last_resolved;

static inline int expr__resolve_id(void *context, const char *name, struct expr_id_data **data) {
    last_resolved.value = value_of(name);
    *data = &last_resolved;
    return 0;
}

#define expr_id_data__value(data) (data)->value
#define expr_id_data__source_count(data) (data)->value
#define expr__has_event(context, compute_ids, name) value_of(name)
#define expr__strcmp_cpuid_str(context, compute_ids, name) value_of(name)
#define expr__get_literal(name, context) value_of(name)

#define __maybe_unused
#define ids__new() NULL
#define ids__union(first, second) NULL
#define ids__insert(ids, name) 0
#define ids__free(ids)
#define pr_debug(...)
#define pr_err(...)
