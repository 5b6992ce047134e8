# The R side of simstudy. It answers requests on a socket, so nothing that a user's code prints can disturb them.
# It uses base R only, and lives in an environment of its own, out of the way of the user's names.
local(envir = new.env(parent = baseenv()), {
  user <- globalenv()
  state <- new.env()
  state$truths <- list()
  state$profile <- ls(user, all.names = TRUE)
  if (!l10n_info()[["UTF-8"]]) {
    for (locale in c("C.UTF-8", "en_US.UTF-8")) if (nzchar(suppressWarnings(Sys.setlocale("LC_CTYPE", locale)))) break
  }

  # ---- What the user's code reads ----

  note_file <- function(path, mode) {
    if (is.character(path) && length(path) == 1L && nzchar(path)) {
      kind <- if (grepl("^[wa]", mode)) "written" else "read"
      state$used[[kind]] <- union(state$used[[kind]], path.expand(path))
    }
  }

  # Makes a function of base R run some code first, whoever calls it.
  precede <- function(name, code) {
    changed <- get(name, baseenv())
    body(changed) <- call("{", code, body(changed))
    unlockBinding(name, baseenv())
    assign(name, changed, baseenv())
    lockBinding(name, baseenv())
  }

  # Every reader and writer in base R opens its file through one of these.
  for (name in c("file", "gzfile")) precede(name, bquote(.(note_file)(description, open)))

  # set.seed keeps the generator in use. In a call that would be the stream's, so put back the one that the file left,
  # unless the caller has just chosen its own.
  leave_stream <- function(seed, kind) {
    force(seed)  # It may be drawn from the stream.
    if (!is.null(kind) || identical(state$chosen, c(user$.Random.seed, 0L))) state$on_stream <- FALSE
    code <- c(user$.Random.seed, 10407L)[[1L]]
    if (isTRUE(state$on_stream) && code %% 100L == 7L) {
      user$.Random.seed <- if (code == 10407L) state$generator else code - 7L + state$generator %% 100L
    }
  }
  note_choice <- function(kind) if (!is.null(kind)) state$chosen <- c(user$.Random.seed, 0L)
  precede("set.seed", bquote(.(leave_stream)(seed, kind)))
  precede("RNGkind", bquote(on.exit(.(note_choice)(kind))))

  # The user's code finds these before base R's. Packages do not.
  shadows <- attach(NULL, name = "simstudy")
  shadows$Sys.getenv <- function(x = NULL, ...) {
    state$used$variables <- union(state$used$variables, x)
    base::Sys.getenv(x, ...)
  }
  shadows$list.files <- shadows$dir <- function(path = ".", pattern = NULL, all.files = FALSE, full.names = FALSE,
                                                recursive = FALSE, ...) {
    state$used$folders <- union(state$used$folders, c(path.expand(path), if (recursive) base::list.dirs(path)))
    base::list.files(path, pattern, all.files, full.names, recursive, ...)
  }
  shadows$list.dirs <- function(path = ".", full.names = TRUE, recursive = TRUE) {
    shadows$list.files(path, recursive = recursive)
    base::list.dirs(path, full.names, recursive)
  }
  shadows$Sys.glob <- function(paths, ...) {
    shadows$list.files(base::Sys.glob(dirname(paths)))
    base::Sys.glob(paths, ...)
  }
  shadows$quit <- shadows$q <- function(...) {
    stop(structure(list(message = "quit() was called", call = NULL), class = c("quit", "condition")))
  }
  shadows$source <- function(file, local = FALSE, ..., chdir = FALSE) {
    if (isTRUE(local)) local <- parent.frame()
    if (!is.character(file)) return(base::source(file, local, ...))
    beside <- file.path(dirname(c(state$sourcing, state$script)[[1L]]), file)
    path <- if (beside %in% names(state$texts) || file.exists(beside)) beside else file
    if (is.null(state$sourcing)) base::source(path, local, ..., chdir = chdir)
    else run_file(path, if (is.environment(local)) local else user, chdir)
  }

  # Runs a file from its text as it was when the run began.
  run_file <- function(path, where, chdir = FALSE) {
    if (is.null(state$texts[[path]])) {
      if (!file.exists(path)) stop("there is no file ", path, call. = FALSE)
      state$texts[[path]] <- readLines(path, warn = FALSE, encoding = "UTF-8")
    }
    lines <- state$texts[[path]]
    if (!all(validUTF8(lines))) stop(basename(path), " must be saved as UTF-8", call. = FALSE)
    lines <- sub("^\ufeff", "", lines)
    code <- parse(text = lines, srcfile = srcfilecopy(basename(path), lines), keep.source = TRUE, encoding = "UTF-8")
    state$sourcing <- c(path, state$sourcing)
    on.exit(state$sourcing <- if (length(state$sourcing) > 1L) state$sourcing[-1L])
    if (chdir && dir.exists(dirname(path))) {
      folder <- setwd(dirname(path))
      on.exit(setwd(folder), add = TRUE)
    }
    value <- NULL
    for (k in seq_along(code)) {
      state$line <- paste0(basename(path), ", line ", attr(code, "srcref")[[k]][[1L]])
      state$statements <- c(state$statements, list(code[[k]]))
      value <- eval(code[[k]], where)
    }
    state$line <- NULL
    invisible(list(value = value))
  }

  # ---- Calling a function for many replications ----

  traceback_of <- function(calls, name) {
    first <- Position(function(call) identical(call[[1L]], as.name(name)), calls, nomatch = length(calls))
    calls <- calls[first:length(calls)]
    own <- Position(function(call) is.function(call[[1L]]) || identical(call[[1L]], quote(.handleSimpleError)), calls)
    calls <- utils::head(calls, if (is.na(own)) 30L else min(own - 1L, 30L))
    vapply(calls, function(call) {
      place <- attr(call, "srcref")
      attr(call, "srcref") <- NULL
      text <- substr(deparse(call, nlines = 1L), 1L, 200L)
      if (is.null(place)) text else paste0(text, " at ", attr(place, "srcfile")$filename, "#", place[[1L]])
    }, "")
  }

  # Calls the function at each of `positions`, on that replication's own stream. One tryCatch serves all the calls up
  # to the next error. `each` holds the arguments that differ between replications, and `arguments` the others.
  # The wrappers of eval and Sys.time would cost as much as a quick function, so the loop goes round them.
  call_each <- function(name, positions, seeds, arguments, each = list()) {
    words <- c(lapply(names(each), function(key) call("[[", as.name(paste0(".", key)), quote(.k))),
               lapply(names(arguments), as.name))
    names(words) <- c(sub("^data$", "", names(each)), names(arguments))
    frame <- list2env(c(arguments, structure(each, names = sprintf(".%s", names(each)))), parent = user)
    call <- as.call(c(as.name(name), words))

    is_timed <- length(each) > 0L
    values <- vector("list", ncol(seeds))
    clock <- rep(NA_real_, length(positions) + 1L)
    errors <- warnings <- list()
    done <- 0L
    failed <- function(condition) {
      text <- enc2utf8(c(conditionMessage(condition), "")[[1L]])
      errors[[length(errors) + 1L]] <<- list(k, text, class(condition), enc2utf8(traceback_of(calls, name)))
    }
    warned <- function(condition) {
      if (getOption("warn") < 2L) {
        if (getOption("warn") >= 0L) warnings[[length(warnings) + 1L]] <<- list(k, enc2utf8(conditionMessage(condition)))
        tryInvokeRestart("muffleWarning")
      }
    }
    trace <- function(condition) calls <<- sys.calls()
    count <- length(positions)
    while (done < count) {
      calls <- list(call)
      tryCatch(withCallingHandlers(
        while (done < count) {
          done <- done + 1L
          frame$.k <- k <- positions[[done]]
          user$.Random.seed <- seeds[, k]
          state$on_stream <- TRUE
          if (is_timed) clock[[done]] <- .Internal(Sys.time())
          values[k] <- list(.Internal(eval(call, frame, NULL)))
        },
        warning = warned, error = trace, quit = trace
      ), error = failed, quit = failed)
    }
    clock[[count + 1L]] <- .Internal(Sys.time())
    seconds <- replace(rep(NA_real_, ncol(seeds)), positions, diff(clock))
    # Where the last call left its stream, if it moved it at all.
    ended <- if (count && !identical(user$.Random.seed, seeds[, k])) user$.Random.seed
    list(values = values, seconds = seconds, errors = errors, warnings = warnings, ended = ended)
  }

  are_alike <- function(values) {
    first <- values[[1L]]
    has_its_type <- switch(typeof(first), double = is.double, list = is.list, function(x) typeof(x) == typeof(first))
    all(vapply(values, has_its_type, NA)) &&
      identical(lapply(values, attributes), rep(list(attributes(first)), length(values))) &&
      all(lengths(if (is.object(first)) lapply(values, unclass) else values) == length(unclass(first)))
  }

  # Turns a list of values into one tree. Where they have the same shape, each leaf holds them all in one vector,
  # which Python reads far more quickly than many small ones. Where they do not, the node holds `each` of them.
  stack <- function(values) {
    first <- values[[1L]]
    if (is.null(first)) return(if (all(vapply(values, is.null, NA))) list(null = TRUE) else one_by_one(values))
    if (isS4(first) || !(is.list(first) || is.atomic(first)) || is.pairlist(first)) {
      return(if (length(values) == 1L) list(other = class(first)[[1L]]) else one_by_one(values))
    }
    if (length(values) > 1L && !are_alike(values)) return(one_by_one(values))
    if (inherits(first, "POSIXlt")) return(stack(lapply(values, as.POSIXct)))
    node <- list(length = length(unclass(first)))
    for (key in intersect(names(attributes(first)), KEPT)) node[[key]] <- in_utf8(attr(first, key))
    if (is.data.frame(first)) {
      node$rows <- .row_names_info(first, 2L)
      if (.row_names_info(first) > 0L) node$row_names <- in_utf8(attr(first, "row.names"))
    }
    if (is.list(first)) node$fields <- lapply(seq_len(node$length), function(k) stack(lapply(values, .subset2, k)))
    else node$values <- in_utf8(unlist(if (is.object(first)) lapply(values, unclass) else values, use.names = FALSE))
    node
  }
  KEPT <- c("names", "dim", "dimnames", "class", "levels", "tzone", "units", "conf.level")  # of the attributes

  one_by_one <- function(values) list(each = lapply(values, function(value) stack(list(value))))

  in_utf8 <- function(x) {
    if (is.character(x)) enc2utf8(as.vector(x)) else if (is.list(x)) unname(lapply(x, in_utf8)) else as.vector(x)
  }

  # The values of the calls that did not fail, as one tree.
  stacked <- function(called, positions, values = called$values) {
    kept <- setdiff(positions, vapply(called$errors, `[[`, 0L, 1L))
    called$values <- if (length(kept)) stack(values[kept])
    called
  }

  with_prepared <- function(request) {
    c(request$arguments, if (isTRUE(request$prepared)) list(prepared = unserialize(state$prepared)))
  }

  # Some of the scenario's defaults come as describe.R serialised them, since Python has nothing just like them.
  with_cell <- function(arguments) {
    own <- arguments[["cell"]][[".serialized"]]
    if (!is.null(own)) {
      arguments$cell$.serialized <- NULL
      arguments$cell[names(own)] <- lapply(own, function(text) unserialize(charToRaw(text)))
    }
    arguments
  }
  for (generic in c("Ops", "Math", "Summary")) {
    .S3method(generic, "unknown_default", function(...) Find(is.function, list(...))())
  }

  # ---- Requests ----

  requests <- list(
    load = function(request) {
      rm(list = setdiff(ls(user, all.names = TRUE), state$profile), envir = user)
      state$script <- request$path
      state$texts <- lapply(request$texts, as.character)
      state$statements <- list()
      state$on_stream <- FALSE
      # What the file draws as it runs is then the same in every session.
      set.seed(1L, "Mersenne-Twister", "Inversion", "Rejection")
      withCallingHandlers(run_file(request$path, user), warning = function(condition) {
        if (request$quiet) tryInvokeRestart("muffleWarning")
      }, packageStartupMessage = function(condition) tryInvokeRestart("muffleMessage"))
      state$generator <- c(user$.Random.seed, 10403L)[[1L]]
      for (package in request$packages) suppressMessages(requireNamespace(package, quietly = TRUE))
      list(texts = lapply(state$texts, enc2utf8))
    },
    describe = function(request) {
      describing <- new.env(parent = baseenv())
      sys.source(request$code, describing, keep.source = FALSE)
      describing$describe(request$name, request$texts, state$statements, stack)
    },
    # Data sets are held as bytes, so that each estimator gets its own copy, even of what it can change in place.
    hold = function(request) {
      state[[request$slot]] <- receive()
      list()
    },
    held = function(request) list(bytes = state[[request$slot]]),
    fetch = function(request) list(values = stack(unserialize(state[[request$slot]]))),
    save = function(request) {
      saveRDS(unserialize(state[[request$slot]])[[1L]], request$path)
      list()
    },
    prepare = function(request) {
      called <- call_each(request$name, 1L, request$seeds, request$arguments)
      if (request$for_python) return(stacked(called, 1L))
      c(called[names(called) != "values"], list(bytes = serialize(called$values[[1L]], NULL, xdr = FALSE)))
    },
    draw = function(request) {
      positions <- seq_len(ncol(request$seeds))
      called <- call_each(request$name, positions, request$seeds, with_prepared(request))
      samples <- replace(called$values, !vapply(called$values, is.list, NA), list(NULL))
      data <- lapply(samples, `[[`, "data")
      for (k in setdiff(which(lengths(data) == 0L), vapply(called$errors, `[[`, 0L, 1L))) {
        if (is.null(data[[k]])) {
          text <- paste("a scenario must return list(data = ..., truth = ...), not", class(called$values[[k]])[[1L]])
          called$errors <- c(called$errors, list(list(k, text, "breach", character())))
        }
      }
      state[[request$slot]] <- serialize(data, NULL, xdr = FALSE)
      state$truths[[request$slot]] <- truths <- lapply(samples, `[[`, "truth")
      # Most scenarios have one truth for all their replications.
      called$same <- length(called$errors) == 0L && identical(truths, rep(truths[1L], length(truths)))
      stacked(called, if (called$same) 1L else positions, truths)
    },
    fit = function(request) {
      each <- list(data = unserialize(state[[request$slot]]))
      if (request$wants_truth) each$truth <- if (is.null(request$truths)) state$truths[[request$slot]] else request$truths
      stacked(call_each(request$name, request$positions, request$seeds, with_cell(request$arguments), each), request$positions)
    }
  )

  # ---- The exchange. A message is its length as a double, and then a serialised list. ----

  port <- as.integer(base::Sys.getenv("SIMSTUDY_R_PORT"))
  socket <- socketConnection("127.0.0.1", port, blocking = TRUE, open = "a+b", timeout = 2500000, options = "no-delay")
  writeBin(charToRaw(base::Sys.getenv("SIMSTUDY_R_TOKEN")), socket)
  Sys.unsetenv(c("SIMSTUDY_R_PORT", "SIMSTUDY_R_TOKEN"))

  receive <- function() {
    size <- readBin(socket, "double")
    if (length(size) == 0L) base::quit("no")
    readBin(socket, "raw", size)
  }

  refuse <- function(condition) list(refusal = enc2utf8(conditionMessage(condition)), line = state$line)

  repeat {
    request <- unserialize(receive())
    state$used <- list()
    reply <- tryCatch(requests[[request$kind]](request), error = refuse, quit = refuse)
    state$line <- NULL
    if (length(state$used)) {
      theirs <- c(.libPaths(), R.home(), tempdir())
      reply$used <- lapply(state$used, function(paths) Filter(function(path) !any(startsWith(path, theirs)), paths))
    }
    if (length(loaded <- loadedNamespaces()) != length(state$loaded)) {
      state$loaded <- loaded
      version_of <- function(package) unname(getNamespaceVersion(package))
      reply$versions <- sapply(c("base", setdiff(loaded, c("base", "compiler"))), version_of, simplify = FALSE)
    }
    bytes <- serialize(reply, NULL, xdr = FALSE, version = 2L)
    writeBin(c(writeBin(as.double(length(bytes)), raw()), bytes), socket)
  }
})
