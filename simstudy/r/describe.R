# Reads a function's arguments, and finds everything of the user's that it can reach. bridge.R loads this on request.

user <- globalenv()
# A default made only of these and of constants has the same value in every call.
PURE <- c("c", "list", "(", "+", "-", "*", "/", "^", ":", "seq", "rep", "sqrt", "log", "exp", "pi", "T", "F")
# After one of these, a text in the code may be a piece of a function's name.
BY_NAME <- c("do.call", "get", "get0", "mget", "match.fun", "getFunction", "eval", "parse", "str2lang", "as.name",
             "as.symbol", "call", "lapply", "sapply", "vapply", "mapply", "apply", "tapply", "outer", "Map", "Reduce")
# After one of these, the k of x$k may be a variable of the user's.
SCOPES <- c(".env", ".GlobalEnv", "globalenv", "environment", "parent.frame", "parent.env", "topenv", "sys.frame",
            "sys.frames", "as.environment", "pos.to.env", "global_env", "caller_env", "current_env")
# These change the session, even where their value is assigned.
SETTERS <- c("options", "Sys.setenv", "Sys.unsetenv", "Sys.setlocale", "setwd", "attach", "setGeneric", "setMethod",
             "setValidity", "setAs", "registerS3method", ".S3method", "assignInNamespace")
LOADING <- c("library", "require", "requireNamespace", "loadNamespace")
QUIETLY <- c("suppressMessages", "suppressWarnings", "suppressPackageStartupMessages", "invisible")

describe <- function(name, given_texts, statements, stack) {
  functions <- Filter(function(key) is.function(user[[key]]), ls(user))
  if (!exists(name, user, mode = "function", inherits = FALSE)) return(list(functions = functions))
  found <- new.env()
  found$parts <- list()
  found$seen <- list()
  follow(name, user, found)
  for (statement in Filter(is_set_up, statements)) {
    found$parts[["the set-up"]] <- c(found$parts[["the set-up"]], list(as_text(statement)))
    visit(statement, character(), user, found)
  }
  # set.seed in a function uses the generator that the file leaves.
  if (!identical(RNGkind(), c("Mersenne-Twister", "Inversion", "Rejection"))) found$parts[["the generator"]] <- RNGkind()
  follow_by_name(as.character(given_texts), Filter(defines_a_class, statements), found)

  arguments <- as.list(formals(args(user[[name]])))
  packages <- sort(unique(as.character(found$packages)))
  folders <- vapply(packages, function(package) system.file(package = package), "")
  list(
    arguments = names(arguments),
    defaults = lapply(names(arguments), default_of, arguments, user[[name]], stack),
    parts = lapply(found$parts, serialize, NULL, version = 2L),
    texts = enc2utf8(unique(as.character(found$texts))),
    packages = lapply(as.list(folders), enc2utf8),
    optional = any(c("require", "requireNamespace") %in% found$names)
  )
}

# NULL if there is none, its value if that is a constant, and otherwise its text.
default_of <- function(argument, defaults, f, stack) {
  if (is_empty(defaults[[argument]])) return(NULL)
  code <- defaults[[argument]]
  arguments <- names(defaults)
  where <- environment(f)
  is_constant <- function(name) !name %in% arguments && is.atomic(value <- get0(name, where)) && length(value) == 1L
  if (all(vapply(setdiff(all.names(code), PURE), is_constant, NA)) && !any(all.vars(code) %in% arguments)) {
    value <- eval(code, where)
    if (is.character(value) && has_call(body(f), call("match.arg", as.name(argument)))) value <- value[[1L]]
    is_plain <- is.atomic(value) && length(value) == 1L && is.null(attributes(value)) && !is.na(value)
    return(list(value = stack(list(value)), serialized = if (!is_plain) serialized(value)))
  }
  text <- enc2utf8(paste(trimws(deparse(code)), collapse = " "))
  # In a cell it is a function, which nothing in R takes for a number or a text. bridge.R has its methods call it.
  why <- sprintf("cell$%s has no value, because its default, %s, is no constant. Give it a value, or return it in the data",
                 argument, text)
  refusal <- as.function(list(call("stop", why, call. = FALSE)), baseenv())
  list(text = text, serialized = serialized(structure(refusal, class = "unknown_default")))
}

serialized <- function(value) rawToChar(serialize(value, NULL, ascii = NA))

has_call <- function(code, wanted) {
  is.call(code) && (identical(code, wanted) || any(vapply(as.list(code), has_call, NA, wanted)))
}

# A top-level statement that defines nothing, such as options(...), may change any function's results.
is_set_up <- function(code) {
  if (!is.call(code)) return(FALSE)
  head <- deparse(code[[1L]])[[1L]]
  if (head %in% c(QUIETLY, "{")) return(any(vapply(as.list(code)[-1L], is_set_up, NA)))
  !head %in% c("<-", "=", "<<-", LOADING, "source", "print", "cat", "message", "stopifnot", "set.seed") ||
    any(SETTERS %in% names_run_by(code))
}

# The names in a statement, and in the user's functions that it calls. To define a function runs nothing.
names_run_by <- function(code) {
  called <- function(code) {
    if (!is.call(code) || identical(code[[1L]], quote(`function`))) return(NULL)
    c(all.names(code[[1L]]), unlist(lapply(as.list(code)[-1L], called)))
  }
  names <- unique(called(code))
  repeat {
    bodies <- lapply(Filter(is.function, mget(names, user, ifnotfound = list(NULL))), body)
    more <- setdiff(unlist(lapply(bodies, called)), names)
    if (!length(more)) return(names)
    names <- c(names, more)
  }
}

# The methods package keeps such a class in tables of its own, so it counts by the statement that defines it.
defines_a_class <- function(code) is.call(code) && any(c("setRefClass", "setClass") %in% names_run_by(code))

# The variable and the classes that such a statement may define.
names_defined_by <- function(code) {
  if (is.character(code)) return(code)
  if (!is.call(code)) return(NULL)
  if (is_assignment(code)) return(c(as.character(code[[2L]]), names_defined_by(code[[3L]])))
  parts <- as.list(code)[-1L]
  unlist(lapply(if (is.null(names(parts))) parts else parts[names(parts) %in% c("", "Class")], names_defined_by))
}

# The package that an environment belongs to, or "". A name alone does not tell: R6's classes have names too.
package_of <- function(where) {
  name <- environmentName(where)
  if (isNamespace(where) || grepl("^(package|imports):|^(base|simstudy|Autoloads)$", name)) {
    return(sub("^(package|imports):", "", name))
  }
  if (nzchar(name) && isNamespace(topenv(where))) environmentName(topenv(where)) else ""
}

as_text <- function(code) {
  enc2utf8(deparse(code, control = c("keepInteger", "keepNA", "niceNames", "hexNumeric")))
}

# Records what a name stands for, if it is the user's, and otherwise the package that it comes from.
follow <- function(name, where, found) {
  found$names <- union(found$names, name)
  while (!identical(where, emptyenv()) && !exists(name, where, inherits = FALSE)) where <- parent.env(where)
  if (identical(where, emptyenv()) || name == "...") return()
  home <- package_of(where)
  if (nzchar(home)) {
    if (!home %in% c("base", "simstudy", "Autoloads")) found$packages <- c(found$packages, home)
  } else if (is_new(list(name, where), found)) {
    value <- tryCatch(get(name, where), error = function(condition) NULL)
    part <- contents(value, found)
    found$parts[[name]] <- c(found$parts[[name]], list(part))
  }
}

is_new <- function(item, found) {
  if (any(vapply(found$seen, identical, NA, item))) return(FALSE)
  found$seen <- c(found$seen, list(item))
  TRUE
}

# A value without what differs between sessions or with comments: addresses, byte code and references to the source.
contents <- function(value, found) {
  if (isS4(value) && inherits(value, c("classRepresentation", "classGeneratorFunction"))) {
    return(contents(as.vector(attr(value, "className")), found))
  }
  if (is.function(value)) {
    where <- environment(value)
    if (is.null(where) || nzchar(package_of(where))) {
      found$packages <- c(found$packages, if (!is.null(where)) setdiff(package_of(where), c("base", "simstudy")))
    } else {
      visit(call("function", formals(value), body(value)), character(), where, found)
    }
    return(as_text(value))
  }
  if (is.environment(value)) {
    classes <- contents(as.vector(oldClass(value)), found)
    is_a_class <- inherits(value, "R6ClassGenerator")
    value <- as.environment(value)
    if (identical(value, user)) found$names <- union(found$names, ".GlobalEnv")
    is_shared <- identical(value, user) || identical(value, emptyenv()) || nzchar(package_of(value))
    if ((is_shared && !is_a_class) || !is_new(value, found)) return(environmentName(value))
    return(list(classes, lapply(mget(ls(value, all.names = TRUE), value), contents, found)))
  }
  if (is.language(value)) {
    visit(value, character(), if (is.null(environment(value))) user else environment(value), found)
    return(as_text(value))
  }
  if (is.character(value) && length(value) <= 1000L) found$texts <- c(found$texts, value[!is.na(value)])
  inner <- if (is.list(value)) lapply(unclass(value), contents, found) else if (is.atomic(value)) as.vector(unclass(value))
  list(typeof(value), inner, lapply(attributes(value), contents, found))
}

# Follows the names in some code. Those in `locals` are its own arguments and variables.
visit <- function(code, locals, where, found) {
  if (is_empty(code)) return()
  if (is.symbol(code)) {
    if (!as.character(code) %in% locals) follow(as.character(code), where, found)
  } else if (is.character(code)) {
    found$texts <- c(found$texts, code[!is.na(code)])
  } else if (is.pairlist(code) || is.expression(code)) {
    lapply(code, visit, locals, where, found)
  } else if (is.call(code)) {
    head <- if (is.symbol(code[[1L]])) as.character(code[[1L]]) else ""
    parts <- as.list(code)[-1L]
    if (head %in% c("::", ":::", LOADING) && length(parts) && !"character.only" %in% names(parts)) {
      found$names <- union(found$names, c(head, all.names(code)))
      if (!is.call(parts[[1L]])) found$packages <- c(found$packages, setdiff(as.character(parts[[1L]]), "base"))
    } else if (head %in% c("$", "@")) {
      found$fields <- c(found$fields, all.names(code[[3L]]), if (is.character(code[[3L]])) code[[3L]])
      visit(parts[[1L]], locals, where, found)
    } else if (head == "function") {
      lapply(parts[1:2], visit, c(locals, names(parts[[1L]])), where, found)
    } else if (head == "for") {
      visit(parts[[2L]], locals, where, found)
      visit(parts[[3L]], c(locals, as.character(parts[[1L]])), where, found)
    } else if (head == "{") {
      for (part in parts) {
        visit(part, locals, where, found)
        if (is_assignment(part)) locals <- c(locals, as.character(part[[2L]]))
      }
    } else if (is_assignment(code)) {
      visit(parts[[2L]], locals, where, found)
    } else {
      # R passes over a local variable that is no function when it looks for one, so a call always counts.
      if (nzchar(head)) lapply(c(head, paste0(head, "<-")), follow, where, found) else visit(code[[1L]], locals, where, found)
      lapply(parts, visit, locals, where, found)
    }
  }
}

is_empty <- function(code) identical(code, quote(expr = ))

is_assignment <- function(code) {
  is.call(code) && (identical(code[[1L]], quote(`<-`)) || identical(code[[1L]], quote(`=`))) && is.symbol(code[[2L]])
}

# Adds what is found by its name while the code runs: methods such as print.mine, classes, and any word of a text.
follow_by_name <- function(given, classes, found) {
  defined <- grep("^\\.(__|Random\\.seed$)", ls(user, all.names = TRUE), value = TRUE, invert = TRUE)
  repeat {
    before <- length(found$seen)
    texts <- unique(c(given, found$texts))
    is_dynamic <- any(BY_NAME %in% found$names)
    words <- c(texts, unlist(strsplit(texts, "[^[:alnum:]._]+")), unlist(strsplit(texts, "`", fixed = TRUE)),
               if (any(SCOPES %in% found$names)) found$fields)
    for (statement in classes) {
      if (any(names_defined_by(statement) %in% c(found$names, texts)) && is_new(statement, found)) {
        found$parts[["its classes"]] <- c(found$parts[["its classes"]], list(as_text(statement)))
        visit(statement, character(), user, found)
      }
    }
    pieces <- if (any(c("paste", "paste0", "sprintf") %in% found$names) && is_dynamic) sub("%s.*", "", texts[nchar(texts) > 1L])
    for (name in defined) {
      is_function <- is.function(user[[name]])
      is_method <- is_function &&
        (any(startsWith(name, paste0(found$names, "."))) || any(endsWith(name, paste0(".", texts))))
      is_pasted <- is_function && length(pieces) && any(nzchar(pieces) & (startsWith(name, pieces) | endsWith(name, pieces)))
      if (name %in% words || is_method || is_pasted) follow(name, user, found)
    }
    if (length(found$seen) == before) return()
  }
}
