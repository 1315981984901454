"""The fuzz target for shell commands and patches. They are only parsed, never run."""

from sayso.authority.shell_limits import ShellLimits
from sayso.shell import effects_of, effects_of_patch, judge

LIMITS = ShellLimits(project="/work/app", write=("/tmp",), read=("/",), hosts=("localhost",))
SEEDS = [
    'cd src && for f in *.py {a,b}; do sed -i "s/a/$f/;w x" "${f:-a}" 2>&1 >>log; done || exit 1',
    "cat <<EOF | tee a.sh\n$(echo `pwd`) $HOME\nEOF\nsh a.sh; . <(printf '%s\\n' $'\\x61') <<< ~/a",
    "f() { local a=(1); a[0]+=$((1)); }; f $@; while read x; do case $x in a) ! f;; esac; done < a",
    "find . -name '*.o' -exec env -C a xargs -a l -I{} cp {} x \\; ; tar cf a -C b c; ln -s a b; dd of=a",
    "curl -o a -d @b localhost | base64 -d; git -c alias.a=b -C x push a:b; scp a b:c; alias a=b; trap a 0",
    "python -c \"import os; os.remove('a'); os.system('ls'); open('b', 'w'); urlopen('http://a', b)\"",
    "awk '{print > \"./a\"}'; psql -c 'delete from a'; export A=\"$(mktemp -p a)\"; [[ -f a ]] & set -- a",
    "*** Begin Patch\n*** Update File: a\n*** Move to: b\n*** End Patch",
]


def check_command(text):
    """Any text gets findings that are safe to print, and raises nothing."""
    effects = effects_of(text, LIMITS.project) + effects_of_patch(text, LIMITS.project)
    for finding in judge(effects, LIMITS, ["/work/guard"]):
        assert finding.reason.isprintable(), finding


def shell(data):
    check_command(data.decode(errors="replace"))
