"""The steps of a text vectoriser. Their shapes vary with the text, but no output's does."""

from managed_ort.model_file.reader import Graph, Node

_TOKENIZER = b"com.microsoft.Tokenizer"


def keeps_shapes_fixed(node: Node, graph: Graph) -> bool:
    """Whether this is such a step, and the shapes of all that the graph goes on to compute follow
    from those of its inputs. Its cost grows only with the length of its strings.
    """
    if node.operator == b"StringNormalizer":  # which drops each string that is a stop word
        return b"stopwords" not in node.attributes()
    return node.operator == _TOKENIZER and _is_only_counted(node.outputs, graph)


def _is_only_counted(tokens: list[bytes], graph: Graph, may_flatten: bool = True) -> bool:
    """Rows of tokens have any length, and their counts have one column for each known word."""
    for part in graph.walk(*tokens):
        if isinstance(part, Graph):
            if set(tokens) & set(part.output_names()):
                return False
        elif set(tokens) & set(part.inputs) and part.operator != b"TfIdfVectorizer":
            keeps_rows = may_flatten and part.operator == b"Flatten" and not part.attributes()
            if not (keeps_rows and _is_only_counted(part.outputs, graph, may_flatten=False)):
                return False
    return True
