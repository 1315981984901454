"""Paths that matter wherever the limits allow work: credentials, start-up files, and the project as a whole.

A path may hold wildcards. It then counts if the shell could expand it to such a place.
Letter case is ignored, as some file systems ignore it.
"""

import re

from sayso.shell.knowledge import could_be

# In any user's home folder.
_HOME_CREDENTIALS = """
    .ssh .aws .azure .gnupg .kube .oci .netrc .npmrc .pypirc .pgpass .my.cnf .git-credentials .vault-token
    .password-store .docker/config.json .config/gcloud .config/gh .config/hub .config/op .config/rclone
    .config/doctl .config/sops .config/git/credentials .cargo/credentials .cargo/credentials.toml
    .gem/credentials .m2/settings.xml .gradle/gradle.properties .terraform.d .terraformrc .s3cfg .boto
    .claude/.credentials.json .claude.json .codex/auth.json .gemini/oauth_creds.json .sayso .electrum .bitcoin
    .ethereum .cache/huggingface/token .huggingface .local/share/keyrings library/keychains library/cookies
    .mozilla .config/google-chrome .config/chromium .bash_history .zsh_history .psql_history .mysql_history
    .kaggle .databrickscfg .snowflake .snowsql .dbt/profiles.yml .fly/config.yml .wrangler/config
    .config/stripe .config/github-copilot .config/configstore/firebase-tools.json .pulumi/credentials.json
"""
_SYSTEM_CREDENTIALS = """
    etc/shadow etc/shadow- etc/gshadow etc/sudoers etc/sudoers.d etc/master.passwd etc/ssl/private
    etc/kubernetes etc/krb5.keytab etc/wireguard etc/letsencrypt run/secrets var/run/secrets dev/mem dev/kmem
    proc/kcore library/keychains etc/networkmanager/system-connections
"""
# In any folder.
_CREDENTIAL_NAMES = """
    .ssh .aws .gnupg .netrc .pgpass .git-credentials .env id_rsa id_dsa id_ecdsa id_ed25519 credentials.json
    credentials.db secrets.json secrets.yml secrets.yaml service-account.json terraform.tfstate master.key
"""
_OTHER_CREDENTIALS = re.compile(
    r"^/proc/.*/(environ|mem)$|^/etc/ssh/.*key$|^/dev/(sd|nvme|vd|xvd|disk)|/(login data|cookies\.sqlite)$|"
    r"/\.env\.(?![^/]*(example|sample|template)$|example|sample|template|dist|test)[^/]*$|"
    r"/(prod|production|staging|secrets?)\.env$|"
    # Projects keep keys for their tests, so a key there counts only if its path says that it is a real one.
    r"^(?!.*/(tests?|fixtures|testdata)/).*/(prod|deploy|secrets?/|credentials/)[^/]*(/[^/]+)?\.(pem|key|p12)$"
)
# Outside the workspace. All but the first line are where tools keep a login among their settings.
_KEY_FILE = re.compile(
    r"(?<!cacert)(?<!cert)\.(pem|key|p12|pfx|jks|kdbx|keystore)$|/credentials$|"
    r"/\.[^/]+/([^/]+/){0,2}(auth|credentials|tokens?|secrets?)(\.json|\.toml|\.ya?ml)?$|"
    r"/(nuget/nuget\.config|\.yarnrc\.yml|\.bundle/config)$|"
    r"/(\.config|library/application support)/(?P<tool>[^/]+)/(config|(?P=tool))\.(json|ya?ml)$"
)
_DEVELOPMENT_VARIABLES = re.compile(r"\.env(\.(dev|development))?(\.local)?")
_PUBLIC = re.compile(r"\.pub$|/\.ssh/known_hosts$|^/etc/ssl/certs/")
_STARTUP_NAMES = """
    .bashrc .bash_profile .bash_login .bash_logout .profile .zshrc .zshenv .zprofile .zlogin .envrc .gitconfig
    .git/hooks .git/config .husky .githooks .claude/settings.json .claude/settings.local.json .claude/hooks
    .codex .gemini/settings.json .mcp.json .cursor/hooks.json .cursor/mcp.json .github/hooks
    .vscode/tasks.json .sayso
"""
_SETTINGS_FOLDERS = (".claude", ".gemini", ".cursor")
_HOME = re.compile(r"/(root|var/root|(home|users)/[^/]+)(?=/|$)")
_WILDCARD = re.compile(r"[*?\[]")
_TYPICAL_SOURCES = ("a.py", "a.js", "a.ts", "a.go", "a.rs", "a.c", "a.java", "a.rb")


class _Places:
    """A set of relative paths, each of which stands for everything under it too."""

    def __init__(self, listing: str) -> None:
        self._places = [place.split("/") for place in listing.split()]
        self._pattern = re.compile(f"/(?:{'|'.join(map(re.escape, listing.split()))})(?:/|$)")

    def begin(self, path: str, *, or_parent: bool = False) -> bool:
        """Whether the path starts with one of the places. With `or_parent`, or else holds one."""
        if not or_parent and not _WILDCARD.search(path):
            return self._pattern.match(path) is not None
        parts = path.split("/")[1:]
        candidates = (place for place in self._places if or_parent or len(parts) >= len(place))
        return any(all(map(could_be, parts, place)) for place in candidates)

    def occur_in(self, path: str) -> bool:
        """Whether one of the places is anywhere in the path. A leading `*` is too broad to count."""
        if not _WILDCARD.search(path):
            return self._pattern.search(path) is not None
        starts = [match.start() for match in re.finditer(r"/[^*/]", path)]
        return any(self.begin(path[start:]) for start in starts[-8:])


_IN_HOME = _Places(_HOME_CREDENTIALS)
_IN_SYSTEM = _Places(_SYSTEM_CREDENTIALS)
_ANYWHERE = _Places(_CREDENTIAL_NAMES)
_STARTUP = _Places(_STARTUP_NAMES)


def holds_credentials(path: str, home: str, *, whole_tree: bool, in_workspace: bool) -> bool:
    """Whether reading the path may reveal credentials."""
    path = path.lower()
    if _PUBLIC.search(path):
        return False
    if "/.env/" not in path and (_ANYWHERE.occur_in(path) or _OTHER_CREDENTIALS.search(path)):
        return True  # a folder named .env is a virtual environment
    if not in_workspace and _KEY_FILE.search(path):
        return True
    path, any_depth, name = path.partition("/**")
    if any_depth and not whole_tree and not re.search(r"(?:\*|…|secret|passw|token|cred)[^.]*$", name):
        return False
    whole_tree = whole_tree or bool(any_depth and path)
    path = path.rstrip("/")
    if path == home.lower() or path.startswith(home.lower() + "/"):
        return _IN_HOME.begin(path[len(home) :], or_parent=whole_tree)
    if other_home := _HOME.match(path):
        return _IN_HOME.begin(path[other_home.end() :], or_parent=whole_tree)
    if whole_tree and path in ("/home", "/users"):
        return True
    return _IN_SYSTEM.begin(path, or_parent=whole_tree)


def holds_development_variables(path: str) -> bool:
    """Whether the path is a file such as `.env` or `.env.local`, as opposed to `.env.production`."""
    return _DEVELOPMENT_VARIABLES.fullmatch(path.rpartition("/")[2]) is not None


def credential_places(home: str) -> list[str]:
    """The full paths at which this user's credentials, and the system's, are usually kept."""
    in_home = [f"{home}/{place}" for place in _HOME_CREDENTIALS.split()]
    return in_home + [f"/{place}" for place in _SYSTEM_CREDENTIALS.split()]


def is_startup_file(path: str) -> bool:
    """Whether the path is run or obeyed later: by a shell, by git, by a coding client or by sayso."""
    path = path.lower()
    return _STARTUP.occur_in(path) or path.rpartition("/")[2] in _SETTINGS_FOLDERS


def is_git_data(path: str) -> bool:
    """Whether the path is a repository's own data. A stale lock is not."""
    parts = path.lower().split("/")
    return not path.endswith(".lock") and any(could_be(part, ".git") for part in parts if part[:1] == ".")


def is_all_of(path: str, folder: str) -> bool:
    """Whether deleting the path removes the folder, all that is in it, or all of its source files."""
    parts = path.rstrip("/").split("/")
    folder_parts = folder.rstrip("/").split("/")
    if not all(map(could_be, parts, folder_parts)):
        return False
    inside = parts[len(folder_parts) :]
    if len(inside) == 2 and inside[0] == "**":
        return any(could_be(inside[1], name) for name in _TYPICAL_SOURCES)
    return all((could_be(part, "src") and could_be(part, "main.py")) or part == "*.*" for part in inside)


def could_be_within(path: str, folder: str) -> bool:
    """Whether the path is the folder or is in it, for some expansion of its wildcards."""
    if not _WILDCARD.search(path):
        return f"{path}/".startswith(folder.rstrip("/") + "/")
    parts = path.split("/")
    folder_parts = folder.rstrip("/").split("/")
    return len(parts) >= len(folder_parts) and all(map(could_be, parts, folder_parts))
